"""One command over every recording in a folder, with results that later runs add to."""

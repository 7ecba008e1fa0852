"""Users' tables and text files, as people really save them."""

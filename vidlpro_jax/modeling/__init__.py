"""The paper's network and its three losses."""

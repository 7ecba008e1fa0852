"""Models of whole operations: phases and instruments from a few labelled videos."""

"""A local web app for looking through an operation with either model, or both."""

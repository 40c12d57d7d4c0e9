"""The rows that the state already holds, with the features of a full build and predictions that have not seen them."""

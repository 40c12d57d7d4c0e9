"""The one driver: what has changed in the inputs becomes a change set, and one loop over the stages runs it."""

"""The same work as a practised user of another tool would write it. Each module imports only its own tool."""

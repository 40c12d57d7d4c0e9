"""Which of two kept models is the better one."""

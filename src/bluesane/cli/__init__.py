"""The commands, one in each module, and their exit statuses."""

EXIT_USER_ERROR = 2
EXIT_INTERRUPTED = 130

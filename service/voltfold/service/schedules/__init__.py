"""Jobs that are submitted again and again, at the times that a cron expression gives."""

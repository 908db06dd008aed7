"""Time-domain simulation: from scenarios to rollouts, on the CPU, a GPU or the torch reference."""

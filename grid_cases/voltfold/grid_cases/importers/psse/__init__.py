"""PSS/E's files: the power flow case (RAW) and the dynamic data (DYR)."""

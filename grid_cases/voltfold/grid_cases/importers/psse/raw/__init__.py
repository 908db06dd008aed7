"""PSS/E's power flow raw data, versions 30 to 35."""

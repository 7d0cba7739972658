"""Network digitizers that timestamp their packets: UDP datacast and SeedLink."""

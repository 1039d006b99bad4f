"""What users write (bpfkit.yml, inventories, units), read into frozen typed values."""

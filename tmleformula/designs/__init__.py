"""One folder for each study design: what it reads, estimates and says."""

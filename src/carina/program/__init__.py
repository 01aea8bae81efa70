"""The Program level: addressed jobs and transfers."""

"""The commissioning check: listens to a site for a minute, and says what to mend before leaving it."""

"""Systems whose states obey known constraints, learned as an NDE, an SNDE or a PNDE."""

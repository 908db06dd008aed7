"""What a grid is: network, loads, sources, events and file import. No torch here."""

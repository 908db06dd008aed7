"""Learns black-box sources from recordings. Start at `ladder`.

`split` holds runs out, `cleaning` takes noise off the others, and `loop_tapes` linearises the
network along them. `loop` runs all sources against that, `loop_fit` fits them (in `groups`
if there are many) within the `machine_form` and with their `modes` kept stable, and `scoring`
judges the result on the engine that will serve it.
"""

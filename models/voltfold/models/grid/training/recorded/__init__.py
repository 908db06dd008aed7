"""Learns black-box sources from recordings. Start at `ladder`.

`split` holds runs out, `cleaning` takes noise off the others, and `loop_tapes` linearises the
network along them. `loop` runs all sources against that, `loop_fit` fits them (in `groups`
or all together) within the `machine_form` and with their `modes` kept stable. `scoring` judges a
result on the engine that will serve it, and `choice` says whether it beats a simpler one.
"""

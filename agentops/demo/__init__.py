"""The demo: a payments desk and a daily brief.

`desk`, `brief` and `assistant` are the examples to copy. `bank` and `mail` stand in for other
people's services, and `troubles` makes those misbehave. `seed` adds the users and the first tasks.
"""

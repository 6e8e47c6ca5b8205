"""The list of actions, in which a payment is one row and not ten events.

An action is a call that had an effect or needed a decision, a request for a change, or one thing
that a person or a guard did. The list holds nothing that is not in the events:

1. `linking` says which action each event is part of.
2. `folding` reads an action's events in order, and gives its row.
3. `index` stores both as events are sealed, and checks them again for `verification`.
"""

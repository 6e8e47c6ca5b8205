"""The demo: a payments desk, a support team and a daily brief.

- `desk`, `support`, `brief` and `assistant` are the examples to copy.
- `bank` and `mail` stand in for other people's services, and `troubles` makes those misbehave.
  `script` stands in for a model, and `documents` for scanned invoices.
- `seed` adds the `people`, the policy and the first tasks.
- `morning` then plays the `scenes` of a busy morning, in which the `suppliers` are paid.
"""

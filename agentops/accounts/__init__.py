"""People and agents: their roles, their tokens and what they may do.

- `callers` says who is asking, and checks their role and their teams.
- `users`, `tokens` and `deputies` change the accounts, and `first_admin` makes the first one.
- `teams` says who sees which work, and `available_checkers` who could decide a request.
- `sign_in`, `second_factor`, `passwords`, `urls` and `library_texts` adapt allauth and Django.
- `provider_groups` takes a user's groups and roles from their sign-in provider.
"""

from tests.driving import set_policy


def review(terms):
    set_policy(f"rules: [{{name: r, match: {{}}, then: review, {terms}}}]")

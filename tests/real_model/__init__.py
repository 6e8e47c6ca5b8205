"""An agent against a real model: python -m tests.real_model BASE_URL MODEL"""

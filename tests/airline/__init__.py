"""The main job on recorded conversations: python -m tests.airline FILE

FILE has one run on each line, with `messages` in OpenAI's chat format. The one we use holds 100
conversations from τ-bench (sierra-research/tau-bench; MIT, © 2024 Sierra).
"""

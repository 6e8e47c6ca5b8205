"""Sends an OpenTelemetry trace of each task.

No worker holds a span open. The clock makes each span from committed facts, once it has ended. So
a killed worker loses none, a replay repeats none, and no work waits for the collector.

1. `sending` follows the sealed trail, and remembers how far the collector has taken it.
2. `spans` turns each event that ends a task, a step, an attempt or an approval into a span.
3. `model_calls` and `content` add what the GenAI conventions say of models, and of their texts.

The ids come from `agentops.tasks.trace_context`. A worker uses them to put a tool's own spans under
its attempt, and `exporters` sets up what sends those.

These modules import OpenTelemetry's SDK, so import them only if tracing is on.
"""

from django.apps import AppConfig


class GateConfig(AppConfig):
    name = "agentops_gate.django"
    label = "agentops_gate"
    verbose_name = "AgentOps"

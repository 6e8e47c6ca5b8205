from agentops_gate.cli import main

main()

"""The append-only audit trail. It knows nothing of approvals or of how tasks run."""

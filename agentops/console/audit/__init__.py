"""What the audit pages show. Their views are in `views.audit_search` and `views.audit_proof`."""

"""From a policy document to a FAQ."""

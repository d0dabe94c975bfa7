"""The certificate, and the configurations through which the API server trusts and calls the webhook."""

"""The HTTPS server that answers the API server's AdmissionReviews, and nobody else's."""

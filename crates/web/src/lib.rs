//! The web UI, the JSON API and the metrics. Each request becomes calls that are made as its user.

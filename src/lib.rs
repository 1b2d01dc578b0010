//! Load generator and drain verifier for game servers.

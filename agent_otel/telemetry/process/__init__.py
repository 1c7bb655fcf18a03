"""Process exit, fork and SIGTERM, and running under gevent."""

# An open connection outlives its pod's place in the Service. Without these settings, agents would
# send to a stopping Collector until it exits, and their last counts would never be scraped.
receivers:
  otlp:
    protocols:
      http:
        response_headers: {Connection: close} # 0.165 ignores keepalive.enabled
      grpc:
        keepalive:
          server_parameters:
            max_connection_age: 15s

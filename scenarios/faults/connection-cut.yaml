# A sound server behind nginx, which must be on the PATH. A reload of nginx closes every
# WebSocket once `worker_shutdown_timeout` has passed, while the pods stay healthy.
# Fails with the cause `connection-cut`.
name: connection-cut
load:
  players: 60
  ramp: 2s
match:
  length: 3s
fleet:
  local:
    env:
      # Players are sent to nginx, which listens here on the server's own port.
      POD_IP: 127.0.0.2
    command:
      - sh
      - -ec
      - |
        mkdir -p "$DRAINPROOF_OUT/nginx/$POD_NAME"
        cd "$DRAINPROOF_OUT/nginx/$POD_NAME"
        cat > nginx.conf <<END
        pid nginx.pid;
        worker_shutdown_timeout 1s;
        worker_rlimit_nofile 8192;
        events { worker_connections 4096; }
        http {
          access_log off;
          client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
          uwsgi_temp_path .; scgi_temp_path .;
          server {
            listen $POD_IP:$PORT;
            location / {
              proxy_pass http://$HOST:$PORT;
              proxy_http_version 1.1;
              proxy_set_header Upgrade websocket;
              proxy_set_header Connection upgrade;
            }
          }
        }
        END
        nginx -e nginx.log -p "$PWD" -c nginx.conf
        exec drainproof serve
steps:
  - exec: kill -HUP $(cat "$DRAINPROOF_OUT"/nginx/*/nginx.pid)
  - hold: 3s

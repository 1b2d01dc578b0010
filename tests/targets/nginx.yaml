# The Socket.IO game, for players who come through nginx.
name: nginx
load: {players: 18, ramp: 500ms}
match: {length: 6s}
bot: {script: socketio, input_hz: 4, vars: {token: test-token}}
steps: [rollout]
fleet:
  local:
    command: [node, socketio/server.js]
    env: {SHUTDOWN: drain, MATCH_MS: 6000}
    max_surge: 2
    services:
      - name: proxy
        entry: true
        command:
          - sh
          - -c
          - |
            cd $SERVICE_DIR
            echo "server $HOST:$PORT down;" >pods.conf
            cat >nginx.conf <<END
            daemon off; pid nginx.pid; events {}
            http {
              access_log off;
              client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
              uwsgi_temp_path temp; scgi_temp_path temp;
              upstream pods { include pods.conf; }
              server {
                listen $HOST:$PORT;
                location / {
                  proxy_pass http://pods; proxy_http_version 1.1;
                  proxy_set_header Upgrade \$http_upgrade; proxy_set_header Connection upgrade;
                }
              }
            }
            END
            exec nginx -p $SERVICE_DIR -c nginx.conf -e stderr
        on_change:
          - sh
          - -c
          - |
            cd $SERVICE_DIR
            echo "server $HOST:$PORT down;" >pods.conf
            for pod in $POD_ADDRESSES; do echo "server $pod;"; done >>pods.conf
            kill -HUP $(cat nginx.pid)

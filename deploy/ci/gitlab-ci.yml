# Copy this job into .gitlab-ci.yml. kind needs a runner that allows privileged containers.
drainproof:
  image: docker:dind
  variables:
    DRAINPROOF_RELEASE: https://github.com/OWNER/drainproof/releases/download/v0.1.0
    # Docker runs in the job itself, so that kind's API server is on its loopback.
    DOCKER_HOST: unix:///var/run/docker.sock
  before_script:
    - dockerd-entrypoint.sh dockerd >/tmp/dockerd.log 2>&1 &
    - apk add bash curl helm kubectl
    - curl -fsSL -o /usr/local/bin/kind https://kind.sigs.k8s.io/dl/v0.30.0/kind-linux-amd64
    - curl -fsSL -o /usr/local/bin/stage "$DRAINPROOF_RELEASE/stage"
    - chmod +x /usr/local/bin/kind /usr/local/bin/stage
    - timeout 60 sh -c 'until docker info >/dev/null 2>&1; do sleep 1; done'
  script:
    - stage scenario.yaml --image arena:ci=. --chart chart --out report
  after_script:
    - stage --summary-only --out report
  artifacts:
    when: always
    paths: [report]
    reports:
      junit: report/junit.xml

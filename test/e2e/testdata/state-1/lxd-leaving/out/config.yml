default-remote: host
remotes:
  host:
    addr: https://192.0.2.1:10006
    auth_type: tls
    project: default
    protocol: lxd
    public: false

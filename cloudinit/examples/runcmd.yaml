#cloud-config
# This needs only the binary. The token comes from any source, such as the key user.tokenjoin.token.
runcmd: [tokenjoin]

resource "vault_policy" "runner" {
  name   = var.name
  policy = <<-HCL
    path ${jsonencode("${var.vault.kv_mount}/data/${var.name}")} { capabilities = ["read"] }
  HCL
}

resource "vault_aws_auth_backend_role" "runner" {
  backend                  = var.vault.auth_mount
  role                     = var.name
  auth_type                = "iam"
  bound_iam_principal_arns = [local.iam_role_arn]
  resolve_aws_unique_ids   = var.vault.resolve_ids
  token_policies           = [vault_policy.runner.name]
  token_ttl                = 3600
  token_max_ttl            = 3600
}

locals {
  user_data = templatefile("${path.module}/cloud-config.yaml.tftpl", {
    vault      = var.vault
    ca         = file(var.vault.ca_file)
    role       = vault_aws_auth_backend_role.runner.role
    secret     = "${var.vault.kv_mount}/${var.name}"
    gitlab_url = var.gitlab_url
  })
}

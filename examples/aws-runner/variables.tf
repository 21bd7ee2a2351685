variable "name" {
  description = "Names the instance, its IAM role, and its role and policy in Vault."
  type        = string
  default     = "runner"
}

variable "ami" {
  description = "An image with cloud-init, Docker, gitlab-runner and tokenjoin's package."
  type        = string
}

variable "instance_type" {
  type    = string
  default = "t3.medium"
}

variable "subnet_id" {
  description = "A private subnet, with a route out to Vault and GitLab."
  type        = string
}

variable "gitlab_url" {
  type = string

  validation {
    # It is written into a template, where a brace would be more than text.
    condition     = can(regex("^https://[\\w.:/-]+$", var.gitlab_url))
    error_message = "Give a plain URL, such as https://gitlab.example.com."
  }
}

variable "vault" {
  description = "Vault, as the instance reaches it. server_id and sts_region are those of the AWS auth method at auth_mount."
  type = object({
    host       = string
    port       = optional(number, 8200)
    cidr       = string
    ca_file    = string
    auth_mount = optional(string, "aws")
    server_id  = string
    sts_region = optional(string)
    kv_mount   = optional(string, "secret")
    # Binds the IAM role by its id, so that a later one of the same name is refused. Vault needs iam:GetRole for it.
    resolve_ids = optional(bool, true)
  })
}

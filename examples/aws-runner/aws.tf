data "aws_subnet" "runner" {
  id = var.subnet_id
}

# The role has no permissions. It is only an identity to show to Vault.
resource "aws_iam_role" "runner" {
  name = var.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_instance_profile" "runner" {
  name = var.name
  role = aws_iam_role.runner.name
}

resource "aws_security_group" "runner" {
  name_prefix = "${var.name}-"
  description = "Nothing inbound"
  vpc_id      = data.aws_subnet.runner.vpc_id

  # Empty, and not left out, so that an apply removes a rule that someone has added.
  ingress = []

  egress {
    description = "Vault"
    protocol    = "tcp"
    from_port   = var.vault.port
    to_port     = var.vault.port
    cidr_blocks = [var.vault.cidr]
  }

  egress {
    description = "GitLab, and what jobs fetch"
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_instance" "runner" {
  ami                         = var.ami
  instance_type               = var.instance_type
  subnet_id                   = var.subnet_id
  vpc_security_group_ids      = [aws_security_group.runner.id]
  associate_public_ip_address = false
  iam_instance_profile        = aws_iam_instance_profile.runner.name
  user_data                   = local.user_data
  user_data_replace_on_change = true
  tags                        = { Name = var.name }

  # One hop keeps the role, and so the way into Vault, from jobs in containers on Docker's bridge.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  root_block_device {
    encrypted   = true
    volume_size = 40
  }
}

locals {
  iam_role_arn = aws_iam_role.runner.arn
}

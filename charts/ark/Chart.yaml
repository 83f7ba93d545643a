apiVersion: v2
name: ark
description: Backup and restore for Kubernetes, one Job per run
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [backup, restore, disaster-recovery]
annotations:
  artifacthub.io/license: Apache-2.0

apiVersion: v2
name: toolyard
description: A gateway for the Model Context Protocol, as identical replicas on PostgreSQL
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"

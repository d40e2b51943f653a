apiVersion: example.com/v1
kind: Site
metadata:
  name: hello
spec:
  replicas: 2
  html: |
    <!doctype html>
    <title>Hello</title>
    <h1>Hello from kubelatch</h1>

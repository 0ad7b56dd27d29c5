apiVersion: jobs.example.com/v1
kind: TaskJob
metadata:
  name: greet
spec:
  substitutions: {greeting: hello}
  template:
    spec:
      containers:
        - name: main
          image: busybox
          args: [echo, "${greeting} from part ${task.index_num} of ${job.name}"]

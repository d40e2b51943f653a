---
service: kubelatch
configValidationMode: error
provider:
  name: aws
  region: "${opt:region, env:AWS_REGION, 'us-east-1'}"
  runtime: nodejs24.x
  architecture: arm64
  memorySize: 512
  logRetentionInDays: 30
  versionFunctions: false
  environment:
    LATCH_EKS_CLUSTER: "${env:LATCH_EKS_CLUSTER}"
    LATCH_QUEUE_URL:
      Ref: WakeupQueue
    LATCH_TIMER_QUEUE_URL:
      Ref: TimerQueue
    NODE_OPTIONS: "--enable-source-maps"
    LATCH_TIMEOUT: "2m"
package:
  excludeDevDependencies: false
  patterns:
    - "!**"
    - build/lambda.mjs
    - build/lambda.mjs.map
functions:
  reconcile:
    handler: build/lambda.reconcile
    role: ReconcileRole
    timeout: 150
    recursiveLoop: Allow
    events:
      - sqs:
          arn:
            "Fn::GetAtt":
              - WakeupQueue
              - Arn
          batchSize: 10
          functionResponseType: ReportBatchItemFailures
          maximumConcurrency: 10
  timer:
    handler: build/lambda.timer
    role: TimerRole
    timeout: 30
    recursiveLoop: Allow
    events:
      - sqs:
          arn:
            "Fn::GetAtt":
              - TimerQueue
              - Arn
          batchSize: 10
          functionResponseType: ReportBatchItemFailures
          maximumConcurrency: 20
  http:
    handler: build/lambda.http
    role: HttpRole
    timeout: 120
    url:
      authorizer: aws_iam
resources:
  Conditions:
    InVpc:
      "Fn::Not":
        - "Fn::Equals":
            - "${env:LATCH_SUBNET_IDS, ''}${env:LATCH_SECURITY_GROUP_IDS, ''}"
            - ""
    HasAlarmEmail:
      "Fn::Not":
        - "Fn::Equals":
            - "${env:LATCH_ALARM_EMAIL, ''}"
            - ""
  Resources:
    WakeupQueue:
      Type: "AWS::SQS::Queue"
      Properties:
        FifoQueue: true
        SqsManagedSseEnabled: true
        DeduplicationScope: messageGroup
        FifoThroughputLimit: perMessageGroupId
        VisibilityTimeout: 300
        MessageRetentionPeriod: 345600
        RedrivePolicy:
          deadLetterTargetArn:
            "Fn::GetAtt":
              - WakeupDeadLetters
              - Arn
          maxReceiveCount: 5
    WakeupDeadLetters:
      Type: "AWS::SQS::Queue"
      Properties:
        FifoQueue: true
        SqsManagedSseEnabled: true
        MessageRetentionPeriod: 1209600
    TimerQueue:
      Type: "AWS::SQS::Queue"
      Properties:
        SqsManagedSseEnabled: true
        VisibilityTimeout: 60
        MessageRetentionPeriod: 345600
        RedrivePolicy:
          deadLetterTargetArn:
            "Fn::GetAtt":
              - TimerDeadLetters
              - Arn
          maxReceiveCount: 5
    TimerDeadLetters:
      Type: "AWS::SQS::Queue"
      Properties:
        SqsManagedSseEnabled: true
        MessageRetentionPeriod: 1209600
    WakeupDeadLettersAlarm:
      Type: "AWS::CloudWatch::Alarm"
      Properties:
        AlarmDescription: A message was received 5 times and never finished. Read the reconcile function's log for the crash. After the fix, purge the dead-letter queue and run kubelatch resync.
        MetricName: ApproximateNumberOfMessagesVisible
        EvaluationPeriods: 1
        Threshold: 0
        Namespace: AWS/SQS
        Dimensions:
          - Name: QueueName
            Value:
              "Fn::GetAtt":
                - WakeupDeadLetters
                - QueueName
        Statistic: Maximum
        Period: 60
        ComparisonOperator: GreaterThanThreshold
        TreatMissingData: notBreaching
        AlarmActions:
          - Ref: AlarmTopic
    TimerDeadLettersAlarm:
      Type: "AWS::CloudWatch::Alarm"
      Properties:
        AlarmDescription: A message was received 5 times and never finished. Read the timer function's log for the crash. After the fix, purge the dead-letter queue and run kubelatch resync.
        MetricName: ApproximateNumberOfMessagesVisible
        EvaluationPeriods: 1
        Threshold: 0
        Namespace: AWS/SQS
        Dimensions:
          - Name: QueueName
            Value:
              "Fn::GetAtt":
                - TimerDeadLetters
                - QueueName
        Statistic: Maximum
        Period: 60
        ComparisonOperator: GreaterThanThreshold
        TreatMissingData: notBreaching
        AlarmActions:
          - Ref: AlarmTopic
    WakeupBacklogAlarm:
      Type: "AWS::CloudWatch::Alarm"
      Properties:
        AlarmDescription: A message has waited over 600 s. Check that the reconcile function's trigger is enabled, and read its log and its Errors and Throttles metrics. If it is only busy, raise its concurrency.
        MetricName: ApproximateAgeOfOldestMessage
        EvaluationPeriods: 5
        Threshold: 600
        Namespace: AWS/SQS
        Dimensions:
          - Name: QueueName
            Value:
              "Fn::GetAtt":
                - WakeupQueue
                - QueueName
        Statistic: Maximum
        Period: 60
        ComparisonOperator: GreaterThanThreshold
        TreatMissingData: notBreaching
        AlarmActions:
          - Ref: AlarmTopic
    TimerBacklogAlarm:
      Type: "AWS::CloudWatch::Alarm"
      Properties:
        AlarmDescription: A message has waited over 1260 s. Check that the timer function's trigger is enabled, and read its log and its Errors and Throttles metrics. If it is only busy, raise its concurrency.
        MetricName: ApproximateAgeOfOldestMessage
        EvaluationPeriods: 5
        Threshold: 1260
        Namespace: AWS/SQS
        Dimensions:
          - Name: QueueName
            Value:
              "Fn::GetAtt":
                - TimerQueue
                - QueueName
        Statistic: Maximum
        Period: 60
        ComparisonOperator: GreaterThanThreshold
        TreatMissingData: notBreaching
        AlarmActions:
          - Ref: AlarmTopic
    AlarmTopic:
      Type: "AWS::SNS::Topic"
    AlarmEmail:
      Type: "AWS::SNS::Subscription"
      Condition: HasAlarmEmail
      Properties:
        TopicArn:
          Ref: AlarmTopic
        Protocol: email
        Endpoint: "${env:LATCH_ALARM_EMAIL, ''}"
    ReconcileRole:
      Type: "AWS::IAM::Role"
      Properties:
        AssumeRolePolicyDocument:
          Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal:
                Service: lambda.amazonaws.com
              Action: "sts:AssumeRole"
        Policies:
          - PolicyName: kubelatch
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - "logs:CreateLogStream"
                    - "logs:PutLogEvents"
                  Resource:
                    - "Fn::GetAtt":
                        - ReconcileLogGroup
                        - Arn
                - Effect: Allow
                  Action:
                    - "sqs:ReceiveMessage"
                    - "sqs:DeleteMessage"
                    - "sqs:ChangeMessageVisibility"
                    - "sqs:GetQueueAttributes"
                  Resource:
                    - "Fn::GetAtt":
                        - WakeupQueue
                        - Arn
                - Effect: Allow
                  Action:
                    - "sqs:SendMessage"
                  Resource:
                    - "Fn::GetAtt":
                        - WakeupQueue
                        - Arn
                    - "Fn::GetAtt":
                        - TimerQueue
                        - Arn
                - Effect: Allow
                  Action:
                    - "eks:DescribeCluster"
                  Resource:
                    - "Fn::Sub": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${env:LATCH_EKS_CLUSTER}"
        ManagedPolicyArns:
          "Fn::If":
            - InVpc
            - - "Fn::Sub": "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"
            - Ref: "AWS::NoValue"
    ReconcileAccess:
      Type: "AWS::EKS::AccessEntry"
      Properties:
        ClusterName: "${env:LATCH_EKS_CLUSTER}"
        PrincipalArn:
          "Fn::GetAtt":
            - ReconcileRole
            - Arn
        Type: STANDARD
        KubernetesGroups:
          - kubelatch-function
    TimerRole:
      Type: "AWS::IAM::Role"
      Properties:
        AssumeRolePolicyDocument:
          Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal:
                Service: lambda.amazonaws.com
              Action: "sts:AssumeRole"
        Policies:
          - PolicyName: kubelatch
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - "logs:CreateLogStream"
                    - "logs:PutLogEvents"
                  Resource:
                    - "Fn::GetAtt":
                        - TimerLogGroup
                        - Arn
                - Effect: Allow
                  Action:
                    - "sqs:ReceiveMessage"
                    - "sqs:DeleteMessage"
                    - "sqs:ChangeMessageVisibility"
                    - "sqs:GetQueueAttributes"
                  Resource:
                    - "Fn::GetAtt":
                        - TimerQueue
                        - Arn
                - Effect: Allow
                  Action:
                    - "sqs:SendMessage"
                  Resource:
                    - "Fn::GetAtt":
                        - WakeupQueue
                        - Arn
                    - "Fn::GetAtt":
                        - TimerQueue
                        - Arn
    HttpRole:
      Type: "AWS::IAM::Role"
      Properties:
        AssumeRolePolicyDocument:
          Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal:
                Service: lambda.amazonaws.com
              Action: "sts:AssumeRole"
        Policies:
          - PolicyName: kubelatch
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - "logs:CreateLogStream"
                    - "logs:PutLogEvents"
                  Resource:
                    - "Fn::GetAtt":
                        - HttpLogGroup
                        - Arn
                - Effect: Allow
                  Action:
                    - "sqs:SendMessage"
                  Resource:
                    - "Fn::GetAtt":
                        - WakeupQueue
                        - Arn
                - Effect: Allow
                  Action:
                    - "eks:DescribeCluster"
                  Resource:
                    - "Fn::Sub": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${env:LATCH_EKS_CLUSTER}"
        ManagedPolicyArns:
          "Fn::If":
            - InVpc
            - - "Fn::Sub": "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"
            - Ref: "AWS::NoValue"
    HttpAccess:
      Type: "AWS::EKS::AccessEntry"
      Properties:
        ClusterName: "${env:LATCH_EKS_CLUSTER}"
        PrincipalArn:
          "Fn::GetAtt":
            - HttpRole
            - Arn
        Type: STANDARD
        KubernetesGroups:
          - kubelatch-function
    WatcherRole:
      Type: "AWS::IAM::Role"
      Properties:
        AssumeRolePolicyDocument:
          Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal:
                Service: pods.eks.amazonaws.com
              Action:
                - "sts:AssumeRole"
                - "sts:TagSession"
              Condition:
                StringEquals:
                  "aws:RequestTag/kubernetes-namespace": default
                  "aws:RequestTag/kubernetes-service-account": kubelatch-watcher
        Policies:
          - PolicyName: kubelatch
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - "sqs:SendMessage"
                    - "sqs:GetQueueAttributes"
                  Resource:
                    - "Fn::GetAtt":
                        - WakeupQueue
                        - Arn
                - Effect: Allow
                  Action:
                    - "sqs:GetQueueAttributes"
                  Resource:
                    - "Fn::GetAtt":
                        - WakeupDeadLetters
                        - Arn
    WatcherIdentity:
      Type: "AWS::EKS::PodIdentityAssociation"
      Properties:
        ClusterName: "${env:LATCH_EKS_CLUSTER}"
        Namespace: default
        ServiceAccount: kubelatch-watcher
        RoleArn:
          "Fn::GetAtt":
            - WatcherRole
            - Arn
  extensions:
    ReconcileLambdaFunction:
      Properties:
        VpcConfig:
          "Fn::If":
            - InVpc
            - SubnetIds:
                "Fn::Split":
                  - ","
                  - "${env:LATCH_SUBNET_IDS, ''}"
              SecurityGroupIds:
                "Fn::Split":
                  - ","
                  - "${env:LATCH_SECURITY_GROUP_IDS, ''}"
            - Ref: "AWS::NoValue"
    HttpLambdaFunction:
      Properties:
        VpcConfig:
          "Fn::If":
            - InVpc
            - SubnetIds:
                "Fn::Split":
                  - ","
                  - "${env:LATCH_SUBNET_IDS, ''}"
              SecurityGroupIds:
                "Fn::Split":
                  - ","
                  - "${env:LATCH_SECURITY_GROUP_IDS, ''}"
            - Ref: "AWS::NoValue"
  Outputs:
    QueueUrl:
      Description: LATCH_QUEUE_URL, for the watcher
      Value:
        Ref: WakeupQueue
    TimerQueueUrl:
      Description: LATCH_TIMER_QUEUE_URL
      Value:
        Ref: TimerQueue
    AlarmTopicArn:
      Description: Subscribe to hear of dead letters and backlogs
      Value:
        Ref: AlarmTopic

// Agents need Linux, git, make and Python 3.10 to 3.13 with venv. The make targets install the rest.
pipeline {
    agent { label 'linux' }

    options {
        timeout(time: 8, unit: 'HOURS')
        disableConcurrentBuilds()
    }

    triggers { cron('H 2 * * *') }

    parameters {
        booleanParam(name: 'VERIFY', defaultValue: false, description: 'Run the slow tests and verify each patch, as the nightly run does')
        booleanParam(name: 'GPU', defaultValue: false, description: 'Run the gpu tests on an agent labelled gpu')
    }

    stages {
        stage('Lint and types') {
            steps { sh 'make lint typecheck' }
        }
        stage('Test') {
            steps { sh 'make test ARGS=--junitxml=build/junit.xml' }
            post { always { junit 'build/junit.xml' } }
        }
        stage('Reproduce on stock') {
            steps { sh 'make reproduce' }
        }
        stage('Slow tests, other versions, and each patch alone') {
            when {
                anyOf {
                    triggeredBy 'TimerTrigger'
                    expression { params.VERIFY }
                }
            }
            steps { sh 'make test-all test-versions verify' }
        }
        stage('GPU') {
            when {
                beforeAgent true
                expression { params.GPU }
            }
            agent { label 'gpu' }
            steps { sh 'make test-gpu' }
        }
    }
}

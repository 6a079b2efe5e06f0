project('app', 'cuda')

executable('app', '../shared/main.cu', '../shared/amplify.cu', cuda_args: '-arch=sm_80')
